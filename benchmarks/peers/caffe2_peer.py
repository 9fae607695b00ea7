"""Caffe2's workspace. Inputs are fed and the net is made beforehand, so that only `run` is timed."""

import logging

logging.disable(logging.WARNING)  # Importing Caffe2 warns that there is no GPU.

from caffe2.python import core, workspace  # noqa: E402

workspace.GlobalInit(["caffe2", "--caffe2_log_level=3"])
serialize, deserialize, reset = workspace.SerializeBlob, workspace.DeserializeBlob, workspace.ResetWorkspace


def feed(blobs):
    for name, value in blobs.items():
        workspace.FeedBlob(name, value)


def fetch(names):
    return [workspace.FetchBlob(name) for name in names]


def prepare(operator, inputs, outputs, arguments):
    net = core.Net("net").Proto()
    net.name = "net"
    net.op.append(core.CreateOperator(operator, inputs, outputs, **arguments))
    workspace.CreateNet(net, overwrite=True)


def run():
    workspace.C.run_net("net", 1, False)
