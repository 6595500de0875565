"""A loader's state as plain JSON: its cursor, and the inputs of its plan, which must match when it is loaded."""

from collections.abc import Mapping
from typing import Any

from shardrec.errors import UsageError, whole
from shardrec.loader.engine import Engine
from shardrec.loader.progress import Cursor


def inputs(engine: Engine) -> dict[str, Any]:
    """Everything that decides which samples a step has, and how they are transformed."""
    maker, of_plan = engine.maker, dict(engine.plan.inputs)
    if of_plan["max_pixels"]:
        of_plan["max_pixels"] = [*of_plan["max_pixels"], maker.padding.multiple if maker.padding else 1]
    transforms = [transform.describe() for transform in maker.transforms]
    return {"dataset": maker.view.fingerprint, **of_plan, "transform": transforms}


def save(engine: Engine) -> dict[str, Any]:
    epoch, step, last_size = engine.progress.reached
    return {"epoch": epoch, "step": step, "last_size": last_size or engine.plan.last_size, **inputs(engine)}


def load(engine: Engine, state: Mapping[str, Any]) -> None:
    """Move to the cursor that a state names. A state of version 0.1.0 has no "grouping" and no "last_size"."""
    if not isinstance(state, Mapping) or not {"epoch", "step"} <= state.keys():
        raise UsageError("this is not a loader's state.", hint="Give what loader.state_dict() returned.")
    own, plan = inputs(engine), engine.plan
    grouping = own.pop("grouping")
    for name, value in own.items():
        if state.get(name) != value:
            raise UsageError(f"this state is of another loader: {name} was {state.get(name)!r}, and is {value!r}.")
    if state.get("grouping", grouping) != grouping:
        raise UsageError("this state is of another loader: pad_to or the samples' sizes made other batches.")

    epoch, step, last_size = whole("epoch", state["epoch"], 0), whole("step", state["step"], 0), None
    if step > len(plan):
        raise UsageError(f"this state is at step {step} of {len(plan)}.")
    # Another number of ranks may have shared the last two steps differently. That matters only between the two.
    if step == len(plan) - 1:
        last_size = whole("last_size", state.get("last_size", plan.left_over), plan.left_over)
    engine.progress.move_to(Cursor(epoch, step, last_size))
