"""For Numba kernels that watch an `app.flag`."""

from typing import Any

import numba
from numba.extending import intrinsic


@intrinsic
def is_set(typing_context: Any, flag: Any) -> Any:
    """`is_set(flag)` reads the flag anew each time. The compiler may read `flag[0]` once, before the loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(flag)(context, builder, arguments[0])
        return builder.load_atomic(array.data, "monotonic", align=4)

    return numba.int32(flag), generate
