-- wrk's script. Its arguments are the JSON to post, and the text that every reply must contain.
local threads = {}
wrong = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method, wrk.body, answer = "POST", args[1], args[2]
  wrk.headers["Content-Type"] = "application/json"
end

function response(status, headers, body)
  if status ~= 200 or not body:find(answer, 1, true) then
    wrong = wrong + 1
  end
end

function done()
  print("Wrong answers: " .. threads[1]:get("wrong"))
end
