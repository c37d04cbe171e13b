-- A gate's key no longer shows the value of its limit's `per`.

migration.add_walk({name = 'gate-keys', to = 3, match = 'gate:*|?*', convert = function(_, name)
  local old = prefix .. 'gate:' .. name
  if call('EXISTS', old) == 1 then call('RENAME', old, windows.key_of(string.match(name, '^([^|]*)|(.*)'))) end
end})
