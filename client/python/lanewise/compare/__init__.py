"""The command `lanewise-compare`, which runs an ONNX file on Lanewise and on ONNX Runtime."""
