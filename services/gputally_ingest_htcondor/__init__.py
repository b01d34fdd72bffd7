"""Turns an HTCondor pool into facts about its GPU machines."""
