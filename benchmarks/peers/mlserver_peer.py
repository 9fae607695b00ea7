"""The runtime of every MLServer model."""

import plain
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse
from signatures import SIGNATURES


class Model(MLModel):
    async def predict(self, payload):
        results = getattr(plain, self.name)({each.name: NumpyCodec.decode_input(each) for each in payload.inputs})
        outputs = list(map(NumpyCodec.encode_output, SIGNATURES[self.name][1], results))
        return InferenceResponse(model_name=self.name, outputs=outputs)
