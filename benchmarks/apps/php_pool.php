<?php

// php-resque-pool, with the app loaded before it forks its workers.

require 'vendor/autoload.php';
require getenv('BENCH_PHP_POOL') . '/vendor/autoload.php';
require getenv('APP') ?: 'php_app.php';

(new Resque\Pool\Cli())->run();
