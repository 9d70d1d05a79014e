"""``hybridnet device_query``: the devices that nets can run on."""

from argparse import Namespace

from hybridnet.cli.flags import named_gpus
from hybridnet.device import backend_module, check_device, instruction_set, thread_count
from hybridnet.errors import DeviceError


def run(args: Namespace) -> int:
    print(f"cpu: {instruction_set()}, {thread_count()} thread(s)")
    try:
        cuda = backend_module("cuda")
        for name in map(check_device, named_gpus(args.gpu or "all")):
            print(f"{name}: {cuda.open_gpu(name).description}")
    except DeviceError as error:
        if args.gpu:
            raise
        print(f"no GPU: {error}")
    return 0
