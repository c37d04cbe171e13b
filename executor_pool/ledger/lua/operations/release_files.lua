-- For an erasure, which cannot wait for a worker's timers: ends uploads, and goes on with what was let go in steps.
--
-- Request: {uploads = names of blobs, holders = those of `blobs-of:gone <n>`}. Reply: whether any of those still keeps a file.

for _, name in ipairs(request.uploads) do files.release('upload', name) end
for _, holder in ipairs(request.holders) do
  if timers.files(holder) > 0 then return reply('true') end
end
return reply('false')
