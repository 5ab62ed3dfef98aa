"""Changes a GGUF file's keys and tensors, with the gguf package."""

import gguf
import numpy as np


def read(path):
    """The keys as plain values, and the tensors as arrays, each with its type."""
    reader = gguf.GGUFReader(path)
    keys = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    return keys, {tensor.name: (np.array(tensor.data), tensor.tensor_type) for tensor in reader.tensors}


def write(path, keys, tensors):
    """A key whose value is None is left out. A tensor may be a bare array of floats."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, keys["general.architecture"])
    for key, value in keys.items():
        if value is not None and key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, np.ascontiguousarray(data), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def with_keys(path, target, **changes):
    """Write `__` for each dot in a key."""
    keys, tensors = read(path)
    return write(target, keys | {key.replace("__", "."): value for key, value in changes.items()}, tensors)
