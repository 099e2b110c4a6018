<?php

// Boots the framework as `artisan` does.

use Illuminate\Contracts;
use Illuminate\Foundation;

require_once 'Illuminate/autoload.php';

spl_autoload_register(function (string $class): void {
    if (str_starts_with($class, 'App\\')) {
        require __DIR__ . '/' . substr($class, 4) . '.php';
    }
});

$app = new Foundation\Application(dirname(__DIR__));
$app->singleton(Contracts\Console\Kernel::class, Foundation\Console\Kernel::class);
$app->singleton(Contracts\Debug\ExceptionHandler::class, Foundation\Exceptions\Handler::class);
$app->make(Contracts\Console\Kernel::class)->bootstrap();

// Laravel would give php-resque 1.3's deprecations to Monolog, which needs a newer psr/log than it has.
restore_error_handler();
error_reporting(E_ALL & ~E_DEPRECATED);
