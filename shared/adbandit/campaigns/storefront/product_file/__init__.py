"""A catalogue in a file of any form that `train` reads.

`reader` says what each column is, and makes the products. `fields` reads the columns that shops
write in many ways: prices, categories and stock.
"""
