"""How much of a card's memory a batch may take."""

import torch

MEMORY_SHARE = 0.3  # of free memory for one batch, since a caller may prepare the next while it holds the last
_INTERPRETER_MEMORY = 2**31  # bytes taken to be free where there is no card to ask


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return _INTERPRETER_MEMORY
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
