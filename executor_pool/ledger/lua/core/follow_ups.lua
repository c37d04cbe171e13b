--@include base
-- Follow-ups: a change to one action creates another, or changes it, in the same call of the ledger.
-- Each is a file in features/, which listens for one of these moments:
--
--   accepted         (action)           it is new, or was judged again; it is saved afterwards
--   joined           (action, item)     a call joins it, by `item.joined_by`; it is saved afterwards
--   asks             (action)           its tool has stopped to ask a person
--   awaits_approval  (action)           it has begun to wait for a person
--   awaits_connection (action)          it has begun to wait for its user to connect an account
--   stops_asking     (action)           either of those waits is over, however that came about
--   approved         (action)           a person has approved it
--   in_doubt         (action)           it is `unknown`, and its attempt has ended or was given up
--   answered         (action, outcome)  an internal action's tool has given its verdict
--   lost             (action)           its lease has lapsed during an attempt
--   saved            (action)           another action follows it (see awaiting.lua), and its record was stored
--   progressed       (action)           another action follows it, and its tool has reported progress
--   ended            (action, at_once)  it has ended, perhaps as it was submitted, or its end has changed; it is saved afterwards
--   reassessed       (action)           it had ended, and has become or ceased to be `partial`; it is saved afterwards
--   retained         (action)           it has ended, and how long it is kept may have changed
--   replayed         (action, replay)   another action takes its place

local follow_ups = {}
do
  local listeners = {accepted = {}, joined = {}, awaits_approval = {}, approved = {}, in_doubt = {}, answered = {}, ended = {},
    asks = {}, awaits_connection = {}, stops_asking = {}, reassessed = {}, retained = {}, replayed = {}, lost = {}, saved = {}, progressed = {}}

  function follow_ups.on(moment, listener) table.insert(listeners[moment], listener) end

  -- Returns true as soon as a listener does, which then has dealt with the action itself.
  function follow_ups.announce(moment, action, outcome)
    local all = listeners[moment]
    for i = 1, #all do
      if all[i](action, outcome) then return true end
    end
  end
end
