<?php

// What each PHP app does for the benchmark: it says when a worker is ready, and logs nothing.

Resque::setBackend(getenv('REDIS_URL'));
Resque_Event::listen('beforeFirstFork', function ($worker) {
    $worker->logger = new class {
        public function log()
        {
        }
    };
    file_put_contents(getenv('READY'), '.', FILE_APPEND);
});
define('DONE', fopen(getenv('DONE'), 'a'));
