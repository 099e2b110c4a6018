<?php

// Laravel with Eloquent, Blade and Mail, from Debian's packages. Run `prepare` first.

require __DIR__ . '/app/boot.php';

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

class Mail
{
    public $args, $queue, $job;

    public function perform()
    {
        App\Statement::sendTo(random_int(1, App\Customer::COUNT));
        fwrite(DONE, '.');
    }
}
