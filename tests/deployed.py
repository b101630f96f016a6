"""The compilers that run in environments of their own. One environment of each takes PyTorch and ONNX alike."""

import irrun

REQUIRES = {
    "openvino": ["openvino==2026.5.1", "ml_dtypes", "torch==2.13.0"],
    "executorch": ["executorch==1.4.1", "torch==2.13.0"],
    "tvm": ["apache-tvm==0.27.0.post1", "onnx==1.24.0", "torch==2.13.0"],
}


def backend(name, **options):
    return irrun.backend(name, requires=REQUIRES[name], **options)
