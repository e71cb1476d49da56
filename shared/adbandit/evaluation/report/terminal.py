"""The report as tables in a terminal."""

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table
from rich.text import Text

from adbandit.evaluation.report import wording
from adbandit.evaluation.report.model import Report


def show(report: Report, console: Console) -> None:
    for title, rows in wording.tables(report):
        table = Table(title, box=SIMPLE_HEAD, pad_edge=False)
        for name in report.arms:
            table.add_column(Text(name), justify="right", overflow="fold")
        for row, cells in rows.items():
            table.add_row(*map(Text, [row, *cells]))
        console.print(table)
    console.print(Text(report.verdict, "bold"), soft_wrap=True)
    console.print(Text(wording.coverage(report)), soft_wrap=True)
    for sentence in filter(None, [*report.left_out, wording.finds(report)]):
        console.print(Text(sentence), soft_wrap=True)
    for warning in report.warnings:
        console.print(Text(f"Warning: {warning}", "yellow"), soft_wrap=True)
