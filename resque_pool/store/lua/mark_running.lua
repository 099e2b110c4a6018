-- ARGV: a PHP job's status key, its pid key, and the pid if there is one.
set_status(ARGV[2], 2)
if ARGV[4] ~= '0' then call('SET', P .. ARGV[3], ARGV[4]) end
