-- Arguments: a bearer token, and a folder with the files `expect`, which each reply must contain,
-- and `body`, which is JSON or empty.
-- The last line printed is the replies per second, p50 and p99. One wrong or lost reply fails the run.

local expected

function init(args)
  wrk.headers["Authorization"] = "Bearer " .. args[1]
  expected = io.open(args[2] .. "/expect"):read("*a")
  local body = io.open(args[2] .. "/body"):read("*a")
  if body ~= "" then
    wrk.method = "POST"
    wrk.body = body
    wrk.headers["Content-Type"] = "application/json"
    wrk.headers["Accept"] = "application/json, text/event-stream"
  end
end

local function fail(why)
  io.stderr:write(why, "\n")
  os.exit(1)
end

function response(status, _, body)
  if status ~= 200 or not (body == expected or body:find(expected, 1, true)) then
    fail("wrong reply: " .. status .. " " .. body:sub(1, 500))
  end
end

function done(summary, latency)
  local errors = summary.errors
  if summary.requests == 0 or errors.connect + errors.read + errors.write + errors.timeout > 0 then
    fail("requests went unanswered")
  end
  local rate = summary.requests / summary.duration * 1e6
  print(rate, latency:percentile(50) / 1e6, latency:percentile(99) / 1e6)
end
