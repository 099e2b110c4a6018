<?php

return [
    'default' => env('DATABASE_URL') ? 'pgsql' : 'sqlite',
    'connections' => [
        'pgsql' => ['driver' => 'pgsql', 'url' => env('DATABASE_URL')],
        'sqlite' => ['driver' => 'sqlite', 'database' => base_path('database.sqlite')],
    ],
];
