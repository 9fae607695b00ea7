from opserve_client._command import run_and_exit

run_and_exit()
