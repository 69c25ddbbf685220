"""OpenVINO, which runs exported networks on CPUs without TensorFlow.

Every call has a fixed shape and one thread, so a result does not depend on its neighbours in a
batch, or on how many cores there are.
"""

import openvino as ov

from cvd_core.errors import InputError

_HINTS = {"float32": "f32", "bfloat16": "bf16"}


def cpu_has_bfloat16() -> bool:
    return "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compile_model(model: ov.Model, precision: str, cores: int = 1) -> ov.CompiledModel:
    """Return the model compiled for `cores` requests at a time, each on one thread."""
    if precision not in _HINTS or (precision == "bfloat16" and not cpu_has_bfloat16()):
        raise InputError(
            f"These scores are to be computed in {precision}, which a worker's CPU does not have. "
            'Set precision = "float32".'
        )
    settings = {
        "INFERENCE_PRECISION_HINT": _HINTS[precision],  # the default depends on the CPU
        "INFERENCE_NUM_THREADS": cores,
        "NUM_STREAMS": str(cores),
        "ENABLE_HYPER_THREADING": True,  # or two allotted threads of one core would count as one
        "ENABLE_CPU_PINNING": False,  # or all workers would choose the same core
    }
    return ov.Core().compile_model(model, "CPU", settings)
