"""For each program: tells the hub the least value of its ranks."""

from synchro.predicates import summary

least = summary(best=min)
