"""`Client` and `AsyncClient`. They are also shipped alone, so they import little of the rest."""
