"""Count what torch is asked to do."""

from collections import Counter

from torch.utils._python_dispatch import TorchDispatchMode  # where torch's own docs import it from

READS = ("_local_scalar_dense", "nonzero", "_unique2", "unique_dim", "bincount", "masked_select")


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.by_name = Counter()
        self.is_paused = False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not self.is_paused:
            self.by_name[function.overloadpacket.__name__] += 1
        return function(*args, **(kwargs or {}))

    @property
    def count(self):
        return self.by_name.total()

    @property
    def reads(self):
        """Those that need a value from the device before they return."""
        return {name: count for name, count in self.by_name.items() if name in READS}
