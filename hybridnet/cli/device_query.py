"""``hybridnet device_query``: the devices that nets can run on."""

from argparse import Namespace

from hybridnet.device import backend_module, check_device, instruction_set, thread_count
from hybridnet.errors import DeviceError


def run(args: Namespace) -> int:
    print(f"cpu: {instruction_set()}, {thread_count()} thread(s)")
    try:
        cuda = backend_module("cuda")
        every = range(max(cuda.gpu_count(), 1))  # With none, opening the first says so.
        for number in every if args.gpu in (None, "all") else args.gpu.split(","):
            name = check_device(f"cuda:{number}")
            print(f"{name}: {cuda.open_gpu(name).description}")
    except DeviceError as error:
        if args.gpu is not None:
            raise
        print(f"no GPU: {error}")
    return 0
