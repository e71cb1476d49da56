"""The ranker service: HTTP, the event log and the registry around `adbandit.ranking.Ranker`."""
