<?php

// Doctrine ORM, Twig and Symfony Mailer, from Debian's packages. Run `prepare` first.

require __DIR__ . '/src/autoload.php';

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
        Shop\Statement::send(random_int(1, Shop\Customer::COUNT));
        fwrite(DONE, '.');
    }
}
