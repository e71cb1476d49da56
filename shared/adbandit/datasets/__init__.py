"""Click logs on disk. `log.ClickLog` reads them as `Outcomes`; `export` writes them.

source --> delimited, records --> table --> roles --> impressions --> times --> log
(bytes)    (cells)                (types)   (columns)  (joined rows)            (Outcomes)
"""
