"""run_onnx.py MODEL.onnx CHIPS.rgb: ONNX Runtime's logits for letterboxed chips, and the labels, as JSON."""

import json
import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
batch, _, size, _ = session.get_inputs()[0].shape
chips = np.fromfile(sys.argv[2], np.uint8).reshape(-1, size, size, 3)
images = ((chips / 255 - about["mean"]) / about["std"]).transpose(0, 3, 1, 2).astype(np.float32)
# One, and then the rest, since the batch is dynamic.
logits = np.concatenate([session.run(["logits"], {"images": part})[0] for part in (images[:1], images[1:])])
print(json.dumps({"batch": batch, "labels": about["labels"], "logits": logits.ravel().tolist()}))
