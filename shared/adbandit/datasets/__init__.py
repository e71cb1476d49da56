"""Click logs in files. `log.ClickLog` reads them as `Outcomes`, and `export` writes them.

Reading goes through these steps:

1. `discovery` and `formats` find the files, and what kind each is.
2. `pieces` deals them out to the workers. `header`, `delimited` and `splitting` (CSV), or `records`
   (JSON Lines, Parquet), cut them into cells.
3. `table` keeps the cells on disk. `cells` and `profile` infer each column's type, and `sharing`
   merges what the workers find.
4. `roles` picks the label, the ad id and the features. `labels`, `reports` and `leaks` help it.
5. `impressions` and `joins` match clicks to impressions, and `times` and `sorting` order them.
6. `reader` gives their rows, with the features that `objects` makes, and `checks` looks them over.
7. `parts` streams them in order, and hands them from worker to worker.
"""
