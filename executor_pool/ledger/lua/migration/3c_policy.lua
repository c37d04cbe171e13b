-- From format 2 to 3. The policy had no index of the names that are near to its planners'.

migration.add_walk({name = 'policy', to = 3, match = 'policy', convert = function() near_names.index(hash('policy')) end})
