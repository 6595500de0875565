"""Lets Lightning resume a stock DataLoader that has one of our samplers.

Lightning saves the state of any loader that has `state_dict` and `load_state_dict`, and a DataLoader has neither.
It also starts the workers before it announces the epoch. But first of all it asks for the length, so the sampler
sees to both then.
"""

import traceback
from functools import partial
from types import FrameType

from shardrec.loader import states
from shardrec.loader.engine import Engine


def prepare_for_fit(engine: Engine, caller: FrameType) -> None:
    """`caller` is asking a sampler for its length. This does nothing unless it is a DataLoader within `fit`."""
    if caller.f_globals.get("__name__") != "torch.utils.data.dataloader":
        return
    for frame, _ in traceback.walk_stack(caller):
        if frame.f_code.co_qualname == "_FitLoop.setup_data":
            data_loader, loop = caller.f_locals["self"], frame.f_locals["self"]
            if not hasattr(data_loader, "state_dict"):
                data_loader.state_dict = partial(states.save, engine)
                data_loader.load_state_dict = partial(states.load, engine)
            if not loop.restarting:  # Between two epochs, Lightning loads no state.
                engine.progress.set_epoch(loop.epoch_progress.current.processed)
