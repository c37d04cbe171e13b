--@include base
-- The periods of budgets. They follow the clock in UTC.

local periods = {}
do
  local MONTH_DAYS = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}

  local function leap_days_before(year) return math.floor((year - 1) / 4) - math.floor((year - 1) / 100) + math.floor((year - 1) / 400) end

  -- The first day of the month that holds `day`, and that of the next month. Days count from 1970.
  local month_of = cached(function(day)
    local year = 1970 + math.floor(day / 366)  -- never too late
    local start = 365 * (year - 1970) + leap_days_before(year) - leap_days_before(1970)
    while true do
      for month, days in ipairs(MONTH_DAYS) do
        local length = days + (month == 2 and leap_days_before(year + 1) - leap_days_before(year) or 0)
        if day < start + length then return {start, start + length} end
        start = start + length
      end
      year = year + 1
    end
  end)

  -- When the current period began, and when it ends. `period` is a length or "month". Without one, both are 0.
  function periods.current(period)
    if not period then return 0, 0 end
    if period == 'month' then
      local days = month_of(math.floor(now / DAY))
      return days[1] * DAY, days[2] * DAY
    end
    local began_at = math.floor(now / period) * period
    return began_at, began_at + period
  end
end
