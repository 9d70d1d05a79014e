"""Every Python that a snippet starts runs this first, and so needs neither the hub nor a GPU."""

import os
from pathlib import Path

from hybridnet.zoo import hub
from tests.manual.samples import SIDE, hub_architecture

hub._CROP = (SIDE, SIDE)
hub.MODELS.update(
    (name, hub.HubModel(model.repository, hub_architecture, SIDE + 1))
    for name, model in hub.MODELS.items()
)
hub.fetch = lambda repository, name: Path(os.environ["STAND_IN_HUB"], name)

if os.environ["STAND_IN_GPU"]:
    from hybridnet import cuda
    from tests.gpu import emulator

    cuda._platform = emulator
