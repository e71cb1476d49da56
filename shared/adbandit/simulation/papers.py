"""The papers' experiments, with the figures that they printed."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from adbandit.simulation.agents import agent_factory
from adbandit.simulation.runner import AgentFactory
from adbandit.simulation.study import Experiment
from adbandit.simulation.worlds import load_world

_GUO_1 = {
    "network:greedy": ("+91.8%", "0.657"),
    "random": ("0", "0.5"),
    "network:epsilon": ("+91.9%", "0.650"),
    "dropout:thompson": ("+94.6%", "0.642"),
    "dropout:ucb": ("+97.2%", "0.524"),
    "bootstrap:thompson": ("+94.8%", "0.552"),
    "bootstrap:ucb": ("+139.0%", "0.531"),
    "sgd:ucb": ("+128.0%", "0.534"),
    "multihead:ucb": ("+112.8%", "0.528"),
    "multihead-sgd:ucb": ("+96.3%", "0.522"),
    "last-dropout:thompson": ("+67.6%", "0.631"),
    "last-dropout:ucb": ("+82.4%", "0.517"),
}
_GUO_2 = {
    "network:epsilon:warm_epochs=100": ("0.595", "+94.3%", "0.669"),
    "last-dropout:ucb:warm_epochs=100": ("0.500", "+86.0%", "0.511"),
    "last-dropout:ucb:warm_epochs=200": ("0.558", "+60.5%", "0.517"),
    "last-dropout:ucb:warm_epochs=500": ("0.590", "+128.7%", "0.529"),
}
_GUO_3 = {"wide-deep:greedy": ("7.95", "0.671"), "hybrid:ucb": ("8.12", "0.684")}
_THESIS = (
    "laplace:greedy",
    "laplace:thompson",
    "network:greedy",
    "backprop:thompson",
    "dropout:thompson",
)
_SERVED = ("blr:greedy", "blr:thompson")
_THESIS_LINEAR = (
    ("0.075", "1,351"),
    ("0.202", "2,185"),
    ("1.207", "3,804"),
    ("2.309", "9,206"),
    ("1.443", "6,079"),
)
_THESIS_DEEP = (
    ("4.848", "10,873"),
    ("5.141", "11,814"),
    ("4.243", "12,389"),
    ("5.575", "18,306"),
    ("5.035", "14,622"),
)


def _agents(names: Iterable[str], preset: str | None) -> dict[str, AgentFactory]:
    return {name: agent_factory(name, preset) for name in names}


def _by_column(
    columns: list[str], rows: Mapping[str, tuple[str, ...]]
) -> dict[str, dict[str, str]]:
    return {name: {agent: row[i] for agent, row in rows.items()} for i, name in enumerate(columns)}


def guo(data: Path | None, full: bool, keys: Mapping[str, object]) -> list[Experiment]:
    """Tables 1 and 2 are always at the paper's length; `full` enlarges Table 3."""
    first, second, third = ["lift", "pr_auc"], ["warm_pr_auc", "lift", "pr_auc"], ["rce", "auc"]
    return [
        Experiment(
            "Table 1",
            load_world("ratings", data=data, **keys),
            _agents([*_GUO_1, "hybrid:ucb"], "guo") | _agents(["hybrid-bayes:ucb"], None),
            first,
            "The paper's figures are on ADS-16. Its offline hybrid is last-dropout.",
            _by_column(first, _GUO_1),
        ),
        Experiment(
            "Table 2",
            load_world("ratings", data=data, **{"warm_users": 60, **keys}),
            _agents(_GUO_2, "guo"),
            second,
            "Each agent starts from the log of a greedy network on other users.",
            _by_column(second, _GUO_2),
        ),
        Experiment(
            "Table 3",
            load_world("turnover", requests=200_000 if full else 10_000, holdout=2000),
            _agents(_GUO_3, "guo-online" if full else None) | _agents(["hybrid-bayes:ucb"], None),
            [*third, "lift"],
            "The paper's figures are from live traffic. Here each model learns from its own "
            "traffic in the world turnover, and is then scored on random ads.",
            _by_column(third, _GUO_3),
        ),
    ]


def antonelli(data: Path | None, full: bool, keys: Mapping[str, object]) -> list[Experiment]:
    columns = ["final_regret", "regret"]
    online = [f"{name}:training=online" for name in (*_THESIS[:2], *_SERVED)]
    figure = Experiment(
        "Figure 5.1",
        load_world(
            "pool",
            data=data,
            **{"truth": "linear", "update_every": 1, "requests": 10_000 if full else 400, **keys},
        ),
        _agents(online, "antonelli"),
        columns,
        "In the thesis Thompson sampling starts worse, and ends with the lower cumulative regret.",
    )
    tables = [
        Experiment(
            title,
            load_world(
                "pool", data=data, **{"requests": 2000 if full else 150, **keys, "truth": truth}
            ),
            _agents([*_THESIS, *_SERVED], "antonelli"),
            columns,
            f"The truth is {truth}. The thesis's figures are for 2,000 steps on Criteo.",
            _by_column(columns, dict(zip(_THESIS, published, strict=True))),
        )
        for title, truth, published in [
            ("Table 5.1", "linear", _THESIS_LINEAR),
            ("Table 5.2", "deep", _THESIS_DEEP),
        ]
    ]
    return [figure, *tables]


PAPERS = {"guo": guo, "antonelli": antonelli}
