"""The report as tables in a terminal."""

from rich.box import SIMPLE_HEAD, Box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from adbandit.evaluation.report import wording
from adbandit.evaluation.report.model import Report


def as_rich(table: wording.TextTable, box: Box, pad_edge: bool = True) -> Table:
    first, *others = map(Text, table.headings)
    figures = (Column(heading, justify="right", overflow="fold") for heading in others)
    drawn = Table(Column(first), *figures, box=box, pad_edge=pad_edge)
    for row in table.rows:
        drawn.add_row(*map(Text, row))
    return drawn


def show(report: Report, console: Console) -> None:
    for table in wording.tables(report):
        console.print(as_rich(table, SIMPLE_HEAD, pad_edge=False))
    console.print(Text(report.verdict, "bold"), soft_wrap=True)
    console.print(Text(wording.coverage(report)), soft_wrap=True)
    for sentence in filter(None, [*report.left_out, wording.finds(report)]):
        console.print(Text(sentence), soft_wrap=True)
    for warning in report.warnings:
        console.print(Text(f"Warning: {warning}", "yellow"), soft_wrap=True)
