"""The verdicts on an answer. Of the stages of `extract`, only this one sees the target."""
