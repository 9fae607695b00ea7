"""A value as the server got it. A blob cannot show this, since it holds no missing element."""

_ECHO = {"inputs": ["x"], "steps": [{"op": "Not", "inputs": {"x": True}, "outputs": {"out": "y"}}], "outputs": ["x"]}


def echo(session, value):
    return session.run_pipeline(_ECHO, x=value)["x"]
