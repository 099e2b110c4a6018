<?php

declare(strict_types=1);

namespace ResquePool;

/** Spares each job child the compiling of the files that it loads. */
final class Warm
{
    /** A php.ini that is shared with a web server may have other values, which were never meant for jobs. */
    private const OPCACHE = [
        'enable_cli=1',
        // Opcache's clock stops as PHP starts, so a rewritten file is seen only if every load checks.
        'validate_timestamps=1', 'revalidate_freq=0', 'revalidate_path=1', 'file_update_protection=1',
        // None of these may change what code runs, or what it sees.
        'preload=', 'file_cache=', 'file_cache_only=0', 'enable_file_override=0', 'save_comments=1',
        'optimization_level=0', 'jit_buffer_size=0',
    ];

    /** Opcache can only be switched on as PHP starts, so this starts it again. */
    public static function enableOpcache(): void
    {
        $undecided = ini_get('opcache.enable') && get_cfg_var('opcache.enable_cli') === false;
        $able = function_exists('pcntl_exec') && function_exists('posix_getrlimit');
        if (getenv('RESQUE_POOL_WARM_UP') === 'false' || !$undecided || !$able) {
            return;
        }
        // PHP would not start without opcache's lock file, or its shared memory.
        if (@is_writable(ini_get('opcache.lockfile_path')) && posix_getrlimit()['soft totalmem'] === 'unlimited') {
            $given = array_slice(explode("\0", (string) @file_get_contents('/proc/self/cmdline')), 1, -1);
            $given && @pcntl_exec(PHP_BINARY, array_merge(preg_filter('/^/', '-dopcache.', self::OPCACHE), $given));
        }
    }
}
