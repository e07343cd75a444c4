"""Reduced settings for a chapter's quick run."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

T = TypeVar("T")

# The upper limit of each integer field in a quick run, by field name.
LIMITS = {"width": 4, "layers": 1, "blocks": 1, "levels": 2, "rounds": 1, "steps": 10, "cases": 16}
# The other fields that a quick run changes, by field name.
TRANSFORMS: dict[str, Callable[[Any], Any]] = {
    "widths": lambda widths: (min(widths[0], LIMITS["width"]),),
    "optimizer": lambda _: "adam",  # compiles fastest
    "betas": lambda _: None,  # this and the next are options of SOAP
    "preconditioner_interval": lambda _: None,
    "problem": lambda problem: problem,  # its `steps` and `width` are physical parameters
}


def shrink_settings(settings: T, quick: bool) -> T:
    """Reduce a recipe, or any other settings, to a size that trains in seconds.

    Fields are matched by name, in nested settings too. `width` is limited to 4; `layers`, `blocks`
    and `rounds` to 1; `levels` to 2; `steps` (of training and of sampling) to 10; and `cases` to
    16. `widths` keeps only its first entry, limited like `width`, and `optimizer` becomes "adam",
    without SOAP's options. A recipe's `problem` is unchanged.

    Args:
        settings: A `Recipe`, a `Training`, or the settings of a model.
        quick: Whether to reduce them; a chapter passes its parameter `quick`.

    Returns:
        A reduced copy if `quick` is true, and otherwise `settings` itself.

    Raises:
        TypeError: If `settings` is not an instance of a settings class.
    """
    if not is_dataclass(settings) or isinstance(settings, type):
        raise TypeError(
            f"settings must be an instance of a settings class, got {settings!r}. "
            "Pass a recipe, or model settings such as ftx.WDNO()."
        )
    if not quick:
        return settings
    changes = {f.name: _shrink_field(f.name, getattr(settings, f.name)) for f in fields(settings)}
    return replace(settings, **changes)


def _shrink_field(name: str, value: Any) -> Any:
    if name in TRANSFORMS:
        return TRANSFORMS[name](value)
    if name in LIMITS and value is not None:
        return min(value, LIMITS[name])
    return shrink_settings(value, quick=True) if is_dataclass(value) else value
