"""From the records to facts about each GPU node, and to findings."""
