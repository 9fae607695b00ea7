import subprocess
import sys

from tests.servers import ROOT, Server


def example(server, *arguments):
    command = [sys.executable, ROOT / "examples/movielens.py", "--url", server.url, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_example_agrees_with_plain_python_also_after_a_kill(own, tmp_path):
    server = own(Server(tmp_path))
    assert example(server).stdout.count("equal the plain computation") == 5
    server.restart()
    assert example(server, "--reuse").stdout.count("equal the plain computation") == 5


def test_the_example_reads_a_folder(server, tmp_path):
    (tmp_path / "links.csv").write_text("movieId,imdbId,tmdbId\n1,0114709,862\n2,0113497,\n")
    (tmp_path / "ratings.csv").write_text("userId,movieId,rating,timestamp\n1,2,4.0,20\n1,1,5.0,10\n2,3,4.5,5\n")
    (tmp_path / "tags.csv").write_text('userId,movieId,tag,timestamp\n3,1,"fun, really",9\n')
    result = example(server, tmp_path)
    assert (result.returncode, "4 IMDb ids of 3 users equal" in result.stdout) == (0, True), result.stderr
