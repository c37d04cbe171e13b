--@include base
-- A `ref` is the full name of a run or a schedule: "<planner>/<id>", followed by a tab and the tenant if
-- there is one. None of the three can hold a tab. planner_client/core/refs.py agrees.
--
-- So that an id alone can find it, a set holds the tenants that have that id. Its key is the caller's choice.

local refs = {}
do
  function refs.of(planner, id, tenant) return planner .. '/' .. id .. (tenant and '\t' .. tenant or '') end

  -- Returns the planner, the id and the tenant.
  function refs.parts(ref)
    local planner, id, tenant = string.match(ref, '^([^/]*)/([^\t]*)\t?(.*)')
    return planner, id, tenant ~= '' and tenant or nil
  end

  -- The only tenant in the set, if any; or nil and an error if there are several. `what` is like "the run 7".
  function refs.only_tenant(key, what)
    local tenants = call('SRANDMEMBER', prefix .. key, '2')
    if not tenants[2] then return tenants[1] end
    return nil, {code = 'forbidden', message = 'Several tenants have ' .. what .. '. Say which tenant is meant.'}
  end
end
