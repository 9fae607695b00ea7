"""The inputs and outputs of the peers' models, with their Open Inference datatypes."""

_LISTS = {f"{name}_{n}": kind for n in range(4) for name, kind in (("lengths", "INT32"), ("values", "INT64"))}
_LESS = ({"x": "FP32", "y": "FP32"}, {"out": "BOOL"})

# Triton gives each model a process, so with two models a tiny request need not queue behind a big one.
SIGNATURES = {
    "tiny": _LESS,
    "big": _LESS,
    "merge": (_LISTS, {"merged_lengths": "INT32", "merged_values": "INT64"}),
    "lookup": ({"keys": "INT64"}, {"values": "INT64"}),
    "pipeline": (_LISTS, {"batch": "INT64", "mask": "BOOL"}),
}
