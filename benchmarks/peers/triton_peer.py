"""The model.py of every Triton model."""

import plain
import triton_python_backend_utils as triton
from signatures import SIGNATURES


class TritonPythonModel:
    def initialize(self, settings):
        self.compute = getattr(plain, settings["model_name"])
        self.outputs = SIGNATURES[settings["model_name"]][1]

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        results = self.compute({tensor.name(): tensor.as_numpy() for tensor in request.inputs()})
        return triton.InferenceResponse(list(map(triton.Tensor, self.outputs, results)))
