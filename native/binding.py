"""Writes the C source of the cffi module. Usage: binding.py PREPROCESSED_HEADER OUTPUT"""

import sys
from pathlib import Path

from cffi import FFI

header, output = sys.argv[1:]
ffi = FFI()
ffi.cdef(Path(header).read_text(encoding="utf-8"))
ffi.set_source("edge._core", '#include "edge.h"')
ffi.emit_c_code(output)
