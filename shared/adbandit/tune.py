KNOBS: dict[str, float] = {}


def T(name: str, default: float) -> float:
    return KNOBS.get(name, default)
