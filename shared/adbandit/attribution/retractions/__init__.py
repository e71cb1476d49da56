"""Taking back invalid impressions, such as those of a bot, after they were learnt."""
