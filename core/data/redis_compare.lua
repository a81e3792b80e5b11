-- Compares databases 0 to 15 (the branch) with 16 to 31 (the reference), and returns the records that
-- redis_report.h describes. A script sees one instant, so a key that expires by itself is gone from both.
local rows_max, value_max = tonumber(ARGV[1]), tonumber(ARGV[2])
local row_room, script_room = tonumber(ARGV[3]), tonumber(ARGV[4])
local call, out, script = redis.call, {}, {}

---@alias Side { kind: string, value: string|table, expiry: number, times: table<string, string> }

---@type fun(...: string|number)
local function record(...)
	for _, field in ipairs({ ... }) do
		out[#out + 1] = #tostring(field) .. ':' .. field
	end
end

local escapes = { ['"'] = '\\"', ['\\'] = '\\\\' }
for byte = 0, 255 do
	escapes[string.char(byte)] = escapes[string.char(byte)] or string.format('\\x%02x', byte)
end

---@type fun(text: string, special: string): string
local function quoted(text, special)
	if text:find('^[%w_:./@+-]+$') then return text end
	return '"' .. text:gsub(special, escapes) .. '"'
end

---@type fun(text: string): string
local function shown(text) return quoted(text, '["\\]') end

---@type fun(name: string, ...: string)
local function command(name, ...)
	if script_room < 0 then return end
	local words = { name }
	for i, word in ipairs({ ... }) do
		if #word > script_room then script_room = -1 return end
		words[i + 1] = quoted(word, '[%c"\\\127-\255]')
	end
	script[#script + 1] = table.concat(words, ' ') .. '\n'
	script_room = script_room - #script[#script]
end

---@type fun(number: number): string
local function whole(number) return string.format('%.0f', number) end

---@type fun(): number
local function now()
	local time = call('TIME')
	return time[1] * 1000 + math.floor(time[2] / 1000)
end

local has_expiretime = pcall(call, 'PEXPIRETIME', '')
local has_field_expiry = pcall(call, 'HPEXPIRETIME', '', 'FIELDS', 1, '')

-- In milliseconds since 1970, or negative.
---@type fun(key: string): number
local function expiry(key)
	if has_expiretime then return call('PEXPIRETIME', key) end
	while true do
		local before, left = now(), call('PTTL', key)
		if left <= 0 then return left == 0 and 0 or -1 end
		if now() == before then return before + left end
	end
end

---@type fun(list: string[]): table<string, string>
local function map(list)
	local result = {}
	for i = 1, #list, 2 do result[list[i]] = list[i + 1] end
	return result
end

-- What a key holds, whatever its encoding: a string, a list, or a table from members to texts.
---@type table<string, fun(key: string): string|table>
local read = {}
function read.string(key) return call('GET', key) end
function read.list(key) return call('LRANGE', key, 0, -1) end
function read.hash(key) return map(call('HGETALL', key)) end
function read.zset(key) return map(call('ZRANGE', key, 0, -1, 'WITHSCORES')) end

function read.set(key)
	local members = {}
	for _, member in ipairs(call('SMEMBERS', key)) do members[member] = '' end
	return members
end

-- When a consumer was last seen is left out: a read that finds nothing changes it.
function read.stream(key)
	local info = map(call('XINFO', 'STREAM', key, 'FULL', 'COUNT', 0))
	local parts = { ['last-id'] = info['last-generated-id'] }
	for _, entry in ipairs(info.entries) do
		for i, word in ipairs(entry[2]) do entry[2][i] = shown(word) end
		parts[entry[1]] = '{' .. table.concat(entry[2], ' ') .. '}'
	end
	for _, fields in ipairs(info.groups) do
		local group = map(fields)
		local name = 'group ' .. shown(group.name)
		parts[name] = group['last-delivered-id']
		for _, consumer in ipairs(group.consumers) do
			parts[name .. ' consumer ' .. shown(map(consumer).name)] = ''
		end
		for _, pending in ipairs(group.pending) do
			parts[name .. ' pending ' .. pending[1]] = shown(pending[2]) .. ' x' .. pending[4]
		end
	end
	return parts
end

---@type fun(key: string, fields: table|false): table<string, string>
local function field_expiries(key, fields)
	local times = {}
	for field in pairs(has_field_expiry and fields or {}) do
		local time = call('HPEXPIRETIME', key, 'FIELDS', 1, field)[1]
		if time >= 0 then times[field] = whole(time) end
	end
	return times
end

---@type fun(db: integer, key: string): Side?
local function load(db, key)
	call('SELECT', db)
	local kind = call('TYPE', key).ok
	if kind == 'none' then return nil end
	local value = read[kind] and read[kind](key) or call('DUMP', key)
	return { kind = kind, value = value, expiry = expiry(key),
		times = field_expiries(key, kind == 'hash' and value) }
end

---@type fun(a: string|table, b: string|table): boolean
local function same_value(a, b)
	if type(a) == 'string' then
		-- A HyperLogLog keeps its last count in its header, so reading it writes there.
		return a == b or a:sub(1, 4) == 'HYLL' and #a > 16 and a:sub(1, 8) == b:sub(1, 8) and
			a:sub(17) == b:sub(17)
	end
	for member, text in pairs(a) do
		if b[member] ~= text then return false end
	end
	for member in pairs(b) do
		if not a[member] then return false end
	end
	return true
end

---@type fun(old: Side, new: Side): boolean
local function same_content(old, new)
	return old.kind == new.kind and same_value(old.value, new.value) and same_value(old.times, new.times)
end

-- The members that `other` lacks or has otherwise.
---@type fun(side: Side, other: Side?): string[]
local function own_members(side, other)
	local members = {}
	for member, text in pairs(side.value) do
		if not other or other.value[member] ~= text or other.times[member] ~= side.times[member] then
			members[#members + 1] = member
		end
	end
	table.sort(members)
	return members
end

---@type fun(ms: number): string
local function date(ms)
	if ms < 0 then return '' end
	local days, year, month = math.floor(ms / 86400000), 1970, 1
	if days > 2900000 then return whole(ms) end
	local function leap() return (year % 4 == 0 and year % 100 ~= 0 or year % 400 == 0) and 1 or 0 end
	while days >= 365 + leap() do days, year = days - 365 - leap(), year + 1 end
	local lengths = { 31, 28 + leap(), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 }
	while days >= lengths[month] do days, month = days - lengths[month], month + 1 end
	return string.format('%d-%02d-%02dT%02d:%02d:%02d.%03dZ', year, month, days + 1, ms / 3600000 % 24,
		ms / 60000 % 60, ms / 1000 % 60, ms % 1000)
end

---@type fun(text: string, other: string?): string
local function describe_string(text, other)
	local from, step = 1, 1024
	if not other or #text <= value_max or text == other then return text end
	while text:sub(from, from + step - 1) == other:sub(from, from + step - 1) do from = from + step end
	return (from > 1 and '(from byte ' .. (from - 1) .. ') ' or '') .. text:sub(from, from + value_max)
end

---@type fun(list: string[], other: string[]?): string
local function describe_list(list, other)
	local first, last, words = 1, #list, {}
	while other and first <= last and list[first] == other[first] do first = first + 1 end
	while other and last >= first and last + #other - #list >= first and
		list[last] == other[last + #other - #list] do
		last = last - 1
	end
	if first > 1 then words[1] = '(' .. (first - 1) .. ' same)' end
	for i = first, math.min(last, first + value_max) do words[#words + 1] = shown(list[i]) end
	if last < #list then words[#words + 1] = '(' .. (#list - last) .. ' same)' end
	return table.concat(words, ', ')
end

-- Of a collection that both sides have, only what differs.
---@type fun(side: Side, other: Side?): string
local function describe(side, other)
	if other and other.kind ~= side.kind then other = nil end
	if type(side.value) == 'string' then return describe_string(side.value, other and other.value) end
	if side.kind == 'list' then return describe_list(side.value, other and other.value) end
	local words = own_members(side, other)
	for i, member in ipairs(words) do
		local text, time = side.value[member], side.times[member]
		if side.kind == 'stream' then
			words[i] = member .. (text ~= '' and '=' .. text or '')
		else
			words[i] = shown(member) .. (side.kind == 'set' and '' or '=' .. shown(text)) ..
				(time and ' until ' .. date(tonumber(time)) or '')
		end
	end
	return table.concat(words, ', ')
end

---@type fun(side: Side?, other: Side?, same: boolean)
local function record_side(side, other, same)
	local value = side and not same and describe(side, other):sub(1, value_max + 1) or ''
	record(side and side.kind or '', side and date(side.expiry) or '', value)
	row_room = row_room - #value
end

---@type table<string, fun(key: string, member: string, new: Side)>
local add = {}
function add.set(key, member) command('SADD', key, member) end
function add.zset(key, member, new) command('ZADD', key, new.value[member], member) end
function add.hash(key, field, new)
	command('HSET', key, field, new.value[field])
	if new.times[field] then command('HPEXPIREAT', key, new.times[field], 'FIELDS', '1', field) end
end
local remove = { set = 'SREM', zset = 'ZREM', hash = 'HDEL' }

---@type fun(key: string, old: Side?, new: Side)
local function write_members(key, old, new)
	for _, member in ipairs(own_members(new, old)) do add[new.kind](key, member, new) end
	for _, member in ipairs(old and own_members(old, new) or {}) do
		if not new.value[member] then command(remove[new.kind], key, member) end
	end
end

-- A key with an expiry is written whole, since it may be gone by the time that the script runs.
---@type fun(db: integer, key: string, old: Side?, new: Side?)
local function write(db, key, old, new)
	if not new then return command('DEL', key) end
	if new.kind == 'string' then
		command('SET', key, new.value)
	elseif add[new.kind] and old and old.kind == new.kind and old.expiry < 0 then
		write_members(key, old, new)
	elseif add[new.kind] or new.kind == 'list' then
		if old then command('DEL', key) end
		if add[new.kind] then write_members(key, nil, new) end
		for _, item in ipairs(new.kind == 'list' and new.value or {}) do command('RPUSH', key, item) end
	else
		call('SELECT', db)
		command('RESTORE', key, '0', call('DUMP', key), 'REPLACE')
	end
	if new.expiry >= 0 then command('PEXPIREAT', key, whole(new.expiry)) end
end

-- The keys that may differ, in order, and how many the reference has.
---@type fun(db: integer): table
local function suspects(db)
	local found, chunk = {}, 100
	call('SELECT', db + 16)
	local keys = call('KEYS', '*')
	for from = 1, #keys, chunk do
		local dumps, times, to = {}, {}, math.min(from + chunk - 1, #keys)
		call('SELECT', db + 16)
		for i = from, to do dumps[i], times[i] = call('DUMP', keys[i]), expiry(keys[i]) end
		call('SELECT', db)
		for i = from, to do
			if call('DUMP', keys[i]) ~= dumps[i] or expiry(keys[i]) ~= times[i] then
				found[#found + 1] = keys[i]
			end
		end
	end
	local before = #keys
	call('SELECT', db)
	keys = call('KEYS', '*')
	call('SELECT', db + 16)
	for _, key in ipairs(keys) do
		if call('EXISTS', key) == 0 then found[#found + 1] = key end
	end
	table.sort(found)
	return found, before
end

---@type fun(db: integer)
local function compare(db)
	local keys, before = suspects(db)
	local rows, inserted, updated, deleted = 0, 0, 0, 0
	for _, key in ipairs(keys) do
		local old, new = load(db + 16, key), load(db, key)
		local same = old and new and same_content(old, new)
		if (old or new) and not (same and old.expiry == new.expiry) then
			if rows == 0 then
				record('database', db, before)
				command('SELECT', tostring(db))
			end
			rows = rows + 1
			if rows <= rows_max and row_room > 0 then
				record('key', key:sub(1, value_max + 1))
				row_room = row_room - math.min(#key, value_max)
				record_side(old, new, same)
				record_side(new, old, same)
			elseif not old then inserted = inserted + 1
			elseif new then updated = updated + 1
			else deleted = deleted + 1 end
			if script_room >= 0 then write(db, key, old, new) end
		end
	end
	if rows > 0 then record('more', inserted, updated, deleted) end
end

for db = 0, 15 do compare(db) end
if script_room >= 0 then record('script', table.concat(script)) else record('no-script') end
record('end')
return table.concat(out)
