# The best model that a budget allows. Add data.source=FOLDER and search.time_budget=15m.
# It chooses whatever else you do not set.
name: auto
auto: true
