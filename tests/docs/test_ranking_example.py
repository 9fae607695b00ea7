import subprocess
import sys

from tests.servers import ROOT, Server


def rankings(server, *arguments):
    command = [sys.executable, ROOT / "examples/movielens_ranking.py", "--url", server.url, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "equal the plain computation" in done.stdout) == (0, True), done.stderr
    return [line.strip() for line in done.stdout.splitlines() if line.startswith(("For user", "  "))]


def test_the_ranking_is_the_same_after_a_kill(own, tmp_path):
    server = own(Server(tmp_path))
    before = rankings(server)
    server.restart()
    assert (len(before), rankings(server, "--reuse")) == (22, before)


def test_the_example_reads_a_folder(server, tmp_path):
    (tmp_path / "movies.csv").write_text('movieId,title,genres\n1,"Lift, The",Noir\n2,Laura,Noir\n3,Up,Jazz\n')
    ratings = "1,1,5.0,10\n2,3,4.5,5\n2,2,1.0,6\n3,3,2.0,7\n"
    (tmp_path / "ratings.csv").write_text(f"userId,movieId,rating,timestamp\n{ratings}")
    assert rankings(server, tmp_path)[:3] == ["For user 1:", "2   1.00  ['Noir']", "3   0.00  ['Jazz']"]
