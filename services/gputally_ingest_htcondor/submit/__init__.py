"""From a submit file to the job ads that condor_submit would make. It runs nothing and opens nothing."""
