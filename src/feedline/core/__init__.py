"""The contracts and the machinery that formats, stages and executors share."""
